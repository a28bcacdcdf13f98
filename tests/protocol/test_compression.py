import random

from resilient_watch._cache.compression import Compressor, Entry


def compress(compressor, bodies, population):
    entries = [Entry("uid", "1", body) for body in bodies]
    for entry in entries:
        compressor.add(entry, population)
    return entries


def test_objects_that_change_shape_become_small_again_and_old_ones_stay_readable():
    compressor, kept = Compressor(), []
    for shape in range(4):
        common = random.Random(shape).randbytes(2000).hex().encode()
        bodies = [common + b"%d" % index for index in range(1500)]
        entries = compress(compressor, bodies, 6000)
        assert len(entries[-100].blob) < 100
        kept += zip(bodies, entries, strict=True)
    assert all(entry.body() == body for body, entry in kept)


def test_objects_that_never_compress_do_not_pile_up_dictionaries():
    rng = random.Random(1)
    entries = compress(Compressor(), (rng.randbytes(4000) for _ in range(12_000)), 100)
    assert len({entry.dictionary for entry in entries} - {None}) <= 3


def test_a_few_chance_fits_do_not_keep_a_useless_dictionary_growing():
    rng = random.Random(1)
    bodies = (rng.randbytes(2000) if index % 20 else b"x" * 2000 for index in range(10_000))
    assert len(compress(Compressor(), bodies, 200)[0].dictionary.samples) < 30_000


def test_a_new_shape_is_learned_even_after_a_long_time_of_random_objects():
    rng, compressor = random.Random(1), Compressor()
    noise = compress(compressor, (rng.randbytes(2000) for _ in range(10_000)), 200)
    assert len(noise[0].dictionary.samples) < 20_000
    common = rng.randbytes(1600)  # Too little of each for a ninefold saving.
    entries = compress(compressor, (common + rng.randbytes(400) for _ in range(700)), 200)
    assert len(entries[400].blob) < 450


def test_an_entry_that_is_replaced_before_its_batch_is_full_is_not_compressed():
    compressor, states = Compressor(), []
    for number in range(200):
        old = None
        for version in "123":
            entry = Entry(str(number), version, b"x" * 5000 + version.encode())
            compressor.add(entry, 200, old)
            states.append(old := entry)
    compressed = [entry.version for entry in states if len(entry.blob) < 5000]
    assert compressed.count("3") > 150 and compressed.count("1") + compressed.count("2") < 5
    assert all(entry.body() == b"x" * 5000 + entry.version.encode() for entry in states)
