from resilient_watch.controller._loop import shard_of
from tests.support.objects import config_map
from tests.support.waiting import eventually


def test_three_shards_reconcile_every_key_exactly_once_between_them(real, namespace, replica):
    def create(names):
        for name in names:
            real.apply(config_map(name, namespace=namespace))

    def shares():
        return [[key for key, _ in shard.notes("call")] for shard in shards]

    names = [f"n{index:02}" for index in range(90)]
    create(names[:45])
    shards = [replica(shard=(index, 3), lease_seconds=30) for index in range(3)]
    eventually(lambda: all(shares()), 60)
    create(names[45:])
    eventually(lambda: sum(map(len, shares())) >= len(names))
    for shard in shards:
        shard.process.terminate()
    assert [shard.process.wait(20) for shard in shards] == [0, 0, 0]
    keys = sorted(key for share in shares() for key in share)
    assert keys == [f"{namespace}/{name}" for name in names]


def test_a_keys_shard_is_fixed_for_good_and_shards_are_even():
    assert shard_of("abc", 2**64) == 0xBA7816BF8F01CFEA  # From the standard's own test vector.
    shards = [shard_of(f"default/web-{index}", 4) for index in range(4000)]
    assert all(900 < shards.count(shard) < 1100 for shard in range(4))
