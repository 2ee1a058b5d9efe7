from bentwood.core.runs import result_name


def test_no_two_seeds_share_a_name():
    """With a digest of 32 bits, about ten pairs of these would."""
    seeds = range(300_000)
    assert len({result_name("a cat", {"seed": seed}) for seed in seeds}) == len(seeds)
