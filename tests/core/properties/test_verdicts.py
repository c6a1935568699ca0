from hypothesis import given

import specguard
from tests.support.generated import assert_only_fault, conforming, faulty, share, snapshot


@share(0.7)
@given(conforming())
def test_conforming_records_pass(case):
    spec, leading, record = case
    report = specguard.check(record, spec, leading)
    assert report.to_dict() == {"ok": True, "violations": [], "warnings": [], "unchecked": [], "notes": []}


@share(0.7)
@given(faulty())
def test_a_planted_fault_is_the_one_fault_found(case):
    spec, leading, (record, code, path) = case
    before = snapshot(record)
    report = specguard.check(record, spec, leading)
    assert_only_fault(report, code, path)
    assert f"[{code}]" in str(report)
    assert snapshot(record) == before
