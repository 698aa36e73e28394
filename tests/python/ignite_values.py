"""Random values of each of pyignite's types, with what tfarrow must make of them."""

import struct
import uuid
from datetime import datetime, time, timedelta, timezone
from decimal import Decimal

from ignite import define
from pyignite import datatypes as types
from pyignite.utils import entity_id

EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
SPLITS = ["TRAIN", "TEST", "HELD_OUT"]
Point = define("Point", {"x": types.DoubleObject, "name": types.String})


def describe_splits():
    def string(text):
        return struct.pack("<bi", 9, len(text)) + text.encode()

    constants = b"".join(string(name) + struct.pack("<i", ordinal) for ordinal, name in enumerate(SPLITS))
    head = struct.pack("<i", entity_id("Split")) + string("Split") + struct.pack("<bi?i", 101, 0, True, len(SPLITS))
    return head + constants + bytes(4)


# Each of these takes a generator, and returns pyignite's form of a value and pyarrow's.


def same(draw):
    return lambda rng: (draw(rng),) * 2


def integer(bits):
    least = -(2 ** (bits - 1))
    return same(lambda rng: rng.choice([least, ~least, rng.randrange(least, -least)]))


float32 = same(lambda rng: struct.unpack("f", struct.pack("f", rng.uniform(-1e30, 1e30)))[0])
float64 = same(lambda rng: rng.choice([rng.random(), -1e300 * rng.random(), float("inf")]))
boolean = same(lambda rng: rng.random() < 0.5)
# Without NUL, after which pyignite writes only zeros.
text = same(lambda rng: "".join(rng.choices("aZ \né中😀", k=rng.choice([0, 1, 5, 200]))))
decimal = same(lambda rng: Decimal(rng.randrange(-(10**20), 10**20)).scaleb(rng.randrange(-9, 4)))


def char(rng):
    unit = rng.randrange(0xD800)
    return chr(unit), unit


def identifier(rng):
    value = uuid.UUID(int=rng.getrandbits(128))
    return value, str(value)


def millis(rng, first, last):
    # In eighths of a second, since pyignite goes through a float.
    return timedelta(milliseconds=rng.randrange(first * 8, last * 8) * 125)


date = same(lambda rng: EPOCH + millis(rng, -(10**9), 4 * 10**9))


def timestamp(rng):
    (instant, _), micros = date(rng), rng.randrange(1000)
    return (instant, micros * 1000), instant + timedelta(microseconds=micros)


def time_of_day(rng):
    since = millis(rng, 0, 86_400)
    return since, (datetime.combine(EPOCH, time()) + since).time()


def split(rng):
    ordinal = rng.randrange(len(SPLITS))
    return (entity_id("Split"), ordinal), SPLITS[ordinal]


def point(rng):
    fields = {"x": float64(rng)[0], "name": nullable(text)(rng)[0]}
    return Point(**fields), fields


def nullable(draw):
    return lambda rng: (None, None) if rng.random() < 0.2 else draw(rng)


def several(draw, dress=list):
    def array(rng):
        items = [draw(rng) for _ in range(rng.randrange(4))]
        return dress([given for given, _ in items]), [expected for _, expected in items]

    return array


def mapping(rng):
    entries = {text(rng)[0]: nullable(point)(rng) for _ in range(rng.randrange(3))}
    given = {key: value for key, (value, _) in entries.items()}
    return (types.MapObject.LINKED_HASH_MAP, given), [(key, value) for key, (_, value) in entries.items()]


FIELDS = {
    "byte": (types.ByteObject, integer(8)),
    "short": (types.ShortObject, integer(16)),
    "int": (types.IntObject, integer(32)),
    "long": (types.LongObject, integer(64)),
    "float": (types.FloatObject, float32),
    "double": (types.DoubleObject, float64),
    "char": (types.CharObject, char),
    "bool": (types.BoolObject, boolean),
    "string": (types.String, text),
    "uuid": (types.UUIDObject, identifier),
    "date": (types.DateObject, date),
    "timestamp": (types.TimestampObject, timestamp),
    "time": (types.TimeObject, time_of_day),
    "decimal": (types.DecimalObject, decimal),
    "enum": (types.EnumObject, split),
    "binary_enum": (types.BinaryEnumObject, split),
    "object": (types.BinaryObject, point),
    "bytes": (types.ByteArrayObject, several(integer(8), lambda items: bytes(item % 256 for item in items))),
    "shorts": (types.ShortArrayObject, several(integer(16))),
    "ints": (types.IntArrayObject, several(integer(32))),
    "longs": (types.LongArrayObject, several(integer(64))),
    "floats": (types.FloatArrayObject, several(float32)),
    "doubles": (types.DoubleArrayObject, several(float64)),
    "chars": (types.CharArrayObject, several(char)),
    "bools": (types.BoolArrayObject, several(boolean)),
    "strings": (types.StringArrayObject, several(nullable(text))),
    "uuids": (types.UUIDArrayObject, several(nullable(identifier))),
    "dates": (types.DateArrayObject, several(nullable(date))),
    "timestamps": (types.TimestampArrayObject, several(nullable(timestamp))),
    "times": (types.TimeArrayObject, several(nullable(time_of_day))),
    "decimals": (types.DecimalArrayObject, several(nullable(decimal))),
    "enums": (types.EnumArrayObject, several(nullable(split), lambda items: (-1, items))),
    "objects": (types.ObjectArrayObject, several(nullable(point), lambda items: (-1, items))),
    "collection": (types.CollectionObject, several(nullable(integer(64)), lambda items: (1, items))),
    "map": (types.MapObject, mapping),
}


def random_objects(rng, count):
    """Of one type, under a schema with all the fields and several with some of them in another order."""
    choices = [list(FIELDS), *(rng.sample(list(FIELDS), size) for size in [1, 5, 20, len(FIELDS)])]
    versions = [define("Everything", {name: FIELDS[name][0] for name in names}) for names in choices]
    for _ in range(count):
        version = rng.choice(versions)
        drawn = {name: nullable(FIELDS[name][1])(rng) for name in version.schema}
        expected = dict.fromkeys(FIELDS) | {name: value for name, (_, value) in drawn.items()}
        yield version(**{name: value for name, (value, _) in drawn.items()}), expected
