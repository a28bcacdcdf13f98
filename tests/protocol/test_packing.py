import random

from resilient_watch._protocol.packing import Packer


def shaped(shape, index):
    return random.Random(shape).randbytes(2000).hex().encode() + b"%d" % index


def test_objects_that_change_shape_become_small_again_and_old_ones_stay_readable():
    packer, kept = Packer(), []
    for shape in range(4):
        bodies = [shaped(shape, index) for index in range(1500)]
        packed = [packer.pack(body, 6000) for body in bodies]
        assert len(packed[-1][0]) < 100
        kept += zip(bodies, packed, strict=True)
    assert all(dictionary.unpack(blob) == body for body, (blob, dictionary) in kept)


def test_objects_that_never_compress_do_not_pile_up_dictionaries():
    packer, rng = Packer(), random.Random(1)
    packed = [packer.pack(rng.randbytes(4000), 100) for _ in range(12_000)]
    assert len({dictionary for _, dictionary in packed}) <= 9
