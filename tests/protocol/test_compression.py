import random

from resilient_watch._cache.compression import Compressor, Entry


def pack(packer, bodies, population):
    entries = [Entry("uid", "1", body) for body in bodies]
    for entry in entries:
        packer.add(entry, population)
    return entries


def test_objects_that_change_shape_become_small_again_and_old_ones_stay_readable():
    packer, kept = Compressor(), []
    for shape in range(4):
        common = random.Random(shape).randbytes(2000).hex().encode()
        bodies = [common + b"%d" % index for index in range(1500)]
        entries = pack(packer, bodies, 6000)
        assert len(entries[-100].blob) < 100
        kept += zip(bodies, entries, strict=True)
    assert all(entry.body() == body for body, entry in kept)


def test_objects_that_never_compress_do_not_pile_up_dictionaries():
    rng = random.Random(1)
    entries = pack(Compressor(), (rng.randbytes(4000) for _ in range(12_000)), 100)
    assert len({entry.dictionary for entry in entries} - {None}) <= 3


def test_a_few_chance_fits_do_not_keep_a_useless_dictionary_growing():
    rng = random.Random(1)
    bodies = (rng.randbytes(2000) if index % 20 else b"x" * 2000 for index in range(10_000))
    assert len(pack(Compressor(), bodies, 200)[0].dictionary.samples) < 30_000


def test_a_new_shape_is_learned_even_after_a_long_time_of_random_objects():
    rng, packer = random.Random(1), Compressor()
    noise = pack(packer, (rng.randbytes(2000) for _ in range(10_000)), 200)
    assert len(noise[0].dictionary.samples) < 20_000
    common = rng.randbytes(1600)  # Too little of each for a ninefold saving.
    entries = pack(packer, (common + rng.randbytes(400) for _ in range(700)), 200)
    assert len(entries[400].blob) < 450
