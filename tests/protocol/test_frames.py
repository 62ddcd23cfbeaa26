import struct
import zlib

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from peergrad.learning.algorithms.messages import Payload
from peergrad.protocol.frames import Codec, Estimate, Hello
from peergrad.protocol.packing import MalformedError

SIZE = 5
TWO_AND_ONE = [Payload(("w", "y"), ("count",))]
counts = st.integers(0, 2**53 - 1)
vectors = arrays(np.float64, SIZE, elements=st.floats(-1e30, 1e30))


def codec(run="run", float32=False, step_counts=0):
    return Codec(run, SIZE, TWO_AND_ONE, float32=float32, step_counts=step_counts)


def an_estimate(first=None):
    first = np.arange(5.0) if first is None else first
    return Estimate(3, 1, 2, 7, 9, [first, np.ones(SIZE)], None, [4.0])


def by_the_manual(header, body=b""):
    """A frame built from docs/protocol.md alone."""
    packed = msgpack.packb(header)
    rest = struct.pack("<I", len(packed)) + packed + bytes(-len(packed) % 8) + body
    return struct.pack("<I", zlib.crc32(rest)) + rest


@given(st.tuples(*[counts] * 5), vectors, vectors, st.booleans(), st.booleans())
def test_an_estimate_comes_back_as_it_was_sent(numbers, first, second, float32, counted):
    step_counts = np.array([4, 0, 2**40]) if counted else None
    own = codec(float32=float32, step_counts=3 * counted)
    data = own.encode(Estimate(*numbers, [first, second], step_counts, [2.0]))
    back = own.decode(data)
    assert len(data) <= own.max_frame_bytes
    assert (back.sender, back.incarnation, back.addressee, back.serial, back.round) == numbers
    wire = np.float32 if float32 else np.float64
    np.testing.assert_array_equal(back.vectors, [first.astype(wire), second.astype(wire)])
    np.testing.assert_array_equal(back.step_counts, step_counts)
    assert back.counts == [2.0]


@pytest.mark.parametrize("offered", [[], [np.full(SIZE, 0.1), np.full(SIZE, 0.2)]])
def test_a_hello_keeps_full_precision_on_a_float32_wire(offered):
    own = codec(float32=True)
    back = own.decode(own.encode(Hello(1, 2, 3, 4, 5, offered, None, "done", "tcp://a:1", True, 2)))
    assert (back.phase, back.address, back.asks, back.seconds) == ("done", "tcp://a:1", True, 2)
    np.testing.assert_array_equal(back.vectors, offered)


def test_the_bytes_are_those_of_the_manual():
    body = struct.pack("<10d", 0, 1, 2, 3, 4, 1, 1, 1, 1, 1)
    assert codec().encode(an_estimate()) == by_the_manual([1, "run", 0, 3, 1, 2, 7, 9, [4.0]], body)


def test_every_flipped_bit_and_every_truncation_is_rejected():
    data = codec().encode(an_estimate())
    whole = int.from_bytes(data, "little")
    flipped = [(whole ^ 1 << bit).to_bytes(len(data), "little") for bit in range(8 * len(data))]
    for damaged in (*flipped, *(data[:cut] for cut in range(len(data))), data + bytes(8)):
        with pytest.raises(MalformedError):
            codec().decode(damaged)


WIDE = Codec("run", 8192, [Payload(("w",))], float32=False, step_counts=0)
WIDE_FRAME = WIDE.encode(Estimate(3, 1, 2, 7, 9, [np.sqrt(np.arange(8192))], None, []))


def test_a_wide_frame_has_the_folded_checksum_of_the_manual():
    checksum, *words = struct.unpack(f"<{len(WIDE_FRAME) // 4}I", WIDE_FRAME)
    whole = len(words) // 1021 * 1021
    folded = [sum(words[place:whole:1021]) % 2**32 for place in range(1021)] + words[whole:]
    assert checksum == zlib.crc32(struct.pack(f"<{len(folded)}I", *folded))
    np.testing.assert_array_equal(WIDE.decode(WIDE_FRAME).vectors, [np.sqrt(np.arange(8192))])


@given(st.integers(0, len(WIDE_FRAME) - 1), st.binary(min_size=1, max_size=4000).filter(any))
def test_a_burst_of_damage_to_a_wide_frame_is_rejected(start, burst):
    damaged = bytearray(WIDE_FRAME)
    for place, flips in enumerate(burst, min(start, len(damaged) - len(burst))):
        damaged[place] ^= flips
    with pytest.raises(MalformedError):
        WIDE.decode(damaged)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e200])
def test_a_value_that_is_not_finite_is_rejected(value):
    with pytest.raises(MalformedError, match="finite"), np.errstate(all="ignore"):
        codec().decode(codec().encode(an_estimate(np.array([0, 1, value, 3, 4]))))


def test_another_runs_frame_is_rejected():
    with pytest.raises(MalformedError, match="another run"):
        codec().decode(codec("other").encode(an_estimate()))


anything = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers(-(2**63), 2**64 - 1) | st.text(),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=8,
)


@pytest.mark.parametrize("place", range(9))
@pytest.mark.parametrize("own", [[4.0], ["learning", "tcp://a:1", False, 1.0]])
@given(value=anything)
def test_a_header_with_a_good_checksum_gives_sound_fields_or_is_rejected(place, own, value):
    header = [1, "run", len(own) // 4, 3, 1, 2, 7, 9, own]
    header[place] = value
    try:
        frame = codec().decode(by_the_manual(header, bytes(80)))
    except MalformedError:
        return
    numbers = (frame.sender, frame.incarnation, frame.addressee, frame.serial, frame.round)
    assert all(type(number) is int and 0 <= number < 2**53 for number in numbers)
    assert np.isfinite(frame.counts if isinstance(frame, Estimate) else frame.seconds).all()


@given(st.integers(0, 2**17), st.integers(1, 2**33), st.integers(1, 2**33), st.booleans())
@pytest.mark.parametrize(("size", "entries"), [(3, 0), (3, 5), (8192, 0)])
def test_the_codec_says_what_an_estimate_costs(size, entries, sender, serial, round_, float32):
    own = Codec("run", size, TWO_AND_ONE, float32, entries)
    step_counts = np.arange(entries) if entries else None
    frame = Estimate(sender, 1, 1, serial, round_, [np.ones(size)] * 2, step_counts, [7.0])
    assert own.estimate_bytes(sender, serial, round_) == len(own.encode(frame))
