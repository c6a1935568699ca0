from specguard.testing import conformance_suite
from tests.support.subjects import torchrl as subjects

TestConformance = conformance_suite(
    subjects.AddTensorDict(),
    subjects.ExtendTensorDict(),
    subjects.Memmap(),
    subjects.List(),
    subjects.ExtendList(),
    subjects.LazyStack(),
    subjects.Plain(),
    subjects.Pytree(),
    subjects.ListOfPytrees(),
    subjects.Sliced(),
)
