"""PPO with an action that is either a move or a wait. One branch's log-probability has a stray axis.

Nothing raises: the two branches broadcast to a square, and a loss would take the mean of that. Needs torch.
"""

import torch

import specguard

STEPS = 5009
ACTION = specguard.loads("""
one_of:
  move: float32[2]
  wait: {fields: {}}
""")


def move_log_prob(moves):
    return torch.distributions.Normal(0.0, 1.0).log_prob(moves).sum(-1)


def wait_log_prob(moves):
    """Waiting has no parameters, so its log-probability is zero."""
    return torch.zeros(len(moves), 1)  # the bug: this should be [n]


def log_prob(moves, waiting, of_move, of_wait):
    return torch.where(waiting, of_wait(moves), of_move(moves))


def main():
    torch.manual_seed(0)
    moves, waiting = torch.randn(STEPS, 2), torch.rand(STEPS) < 0.3

    print("== Without specguard")
    result = log_prob(moves, waiting, move_log_prob, wait_log_prob)
    print(f"{STEPS} steps give log-probabilities of shape {list(result.shape)}, and no error.")

    print("\n== The actions themselves")
    for action in ({"move": moves[0]}, {"wait": ()}, {"move": moves[0], "wait": ()}):
        print(f"{' and '.join(action)}: {specguard.check(action, ACTION)}")

    print("\n== With specguard.checked on each branch")
    branch = specguard.checked(moves="float32[n, 2]", returns="float32[n]")
    try:
        log_prob(moves, waiting, branch(move_log_prob), branch(wait_log_prob))
    except specguard.ValidationError as error:
        print(f"ValidationError: {error}")


if __name__ == "__main__":
    main()
