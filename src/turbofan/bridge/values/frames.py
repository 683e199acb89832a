"""The forms of NumPy's and pandas' values. Neither library is imported until it is needed.

A DataFrame is stored column by column. Parquet, which Airflow uses, turns lists into arrays, adds
keys to dicts, and changes the units of times and the types of labels.
"""

import importlib
import io
from typing import Any

from turbofan.bridge.values.forms import StoredForm, Unsendable
from turbofan.bridge.values.times import build_zone, zone_parts


def _numpy() -> Any:
    return importlib.import_module("numpy")


def _pandas() -> Any:
    return importlib.import_module("pandas")


def _scalar_parts(value: Any) -> list[Any]:
    dtype = value.dtype
    match dtype.kind:
        case "V":
            raise Unsendable("it is a NumPy record. Convert it with .item()")
        case "M":
            return [dtype.name, str(value)]
        case "m":
            return [dtype.name, int(value.view("int64"))]
        case "U":
            return ["str_", "".join(value)]
        case "S":
            return ["bytes_", b"".join([value])]
    item = value.item()
    return [type(value).__name__, str(value) if type(item) is type(value) else item]


def _build_scalar(_: Any, parts: Any) -> Any:
    name, item = parts
    dtype = _numpy().dtype(name)
    return _numpy().array(item, dtype)[()] if dtype.kind in "mM" else dtype.type(item)


def _array_parts(array: Any) -> Any:
    if array.dtype == object:
        return [list(array.shape), list(array.flat)]
    if array.dtype.hasobject:
        raise Unsendable(f"its dtype is {array.dtype}. Convert it with .tolist()")
    file = io.BytesIO()
    _numpy().save(file, array, allow_pickle=False)
    return file.getvalue()


def _build_array(_: Any, parts: Any) -> Any:
    if isinstance(parts, bytes):
        return _numpy().load(io.BytesIO(parts), allow_pickle=False)
    shape, cells = parts
    return _numpy().fromiter(cells, object, len(cells)).reshape(shape)


def _timestamp_parts(at: Any) -> list[Any]:
    return [str(at.asm8), at.unit, zone_parts(at.tzinfo, at.utcoffset())]


def _build_timestamp(kind: Any, parts: Any) -> Any:
    text, unit, zone = parts
    at = kind(_numpy().datetime64(text, unit))
    return at.tz_localize("UTC").tz_convert(build_zone(zone)) if zone else at


def _column_parts(column: Any) -> list[Any]:
    """Of the array behind a Series or an Index."""
    pandas, dtype = _pandas(), column.dtype
    if isinstance(dtype, pandas.CategoricalDtype):
        return ["category", column.codes, dtype.categories, dtype.ordered]
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return ["zoned", column.tz_convert(None).to_numpy(), zone_parts(dtype.tz)]
    if isinstance(dtype, pandas.StringDtype):
        return [
            "string",
            column.to_numpy(object, na_value=None).tolist(),
            dtype.storage,
            str(dtype),
        ]
    if isinstance(dtype, pandas.ArrowDtype):
        arrow, file = importlib.import_module("pyarrow"), io.BytesIO()
        table = arrow.table([arrow.array(column)], names=["column"])
        with arrow.ipc.new_stream(file, table.schema) as writer:
            writer.write_table(table)
        return ["arrow", file.getvalue()]
    if isinstance(column, pandas.arrays.NumpyExtensionArray) or isinstance(dtype, _numpy().dtype):
        return ["numpy", _numpy().asarray(column)]
    if dtype != str(dtype):
        raise Unsendable(f"it has a column of dtype {dtype}. Convert that with .astype()")
    return ["extension", column.to_numpy(object).tolist(), str(dtype)]


def _build_column(parts: Any) -> Any:
    pandas = _pandas()
    match parts:
        case "category", codes, categories, is_ordered:
            return pandas.Categorical.from_codes(codes, categories, is_ordered)
        case "zoned", moments, zone:
            return pandas.array(moments).tz_localize("UTC").tz_convert(build_zone(zone))
        case "string", cells, storage, name:
            missing = {"na_value": _numpy().nan} if name == "str" else {}
            return pandas.array(cells, pandas.StringDtype(storage, **missing))
        case "arrow", data:
            table = importlib.import_module("pyarrow").ipc.open_stream(data).read_all()
            return pandas.arrays.ArrowExtensionArray(table["column"])
        case "extension", cells, name:
            return pandas.array(cells, name)
    return parts[1]


def _index_parts(index: Any) -> list[Any]:
    pandas = _pandas()
    if isinstance(index, pandas.MultiIndex):
        return [
            "levels",
            list(index.levels),
            list(map(_numpy().array, index.codes)),
            [*index.names],
        ]
    if isinstance(index, pandas.RangeIndex):
        return ["range", index.start, index.stop, index.step, index.name]
    # A frequency with its own calendar of holidays has no name that says all.
    has_frequency = isinstance(index, pandas.DatetimeIndex | pandas.TimedeltaIndex) and index.freq
    is_named = has_frequency and index.freq == index.freqstr
    return ["labels", _column_parts(index.array), index.name, index.freqstr if is_named else None]


def _build_index(_: Any, parts: Any) -> Any:
    pandas = _pandas()
    match parts:
        case "levels", levels, codes, names:
            return pandas.MultiIndex(levels, codes, names=names)
        case "range", start, stop, step, name:
            return pandas.RangeIndex(start, stop, step, name=name)
    _, column, name, frequency = parts
    labels = _build_column(column)
    index = pandas.Index(labels, dtype=labels.dtype, name=name, tupleize_cols=False)
    return type(index)(index, freq=frequency) if frequency else index


def _series(column: Any) -> Any:
    cells = _build_column(column)
    return _pandas().Series(cells, dtype=cells.dtype)


def _series_parts(series: Any) -> list[Any]:
    return [_column_parts(series.array), series.index, series.name, series.attrs]


def _build_series(_: Any, parts: Any) -> Any:
    series = _series(parts[0])
    series.index, series.name, series.attrs = parts[1:]
    return series


def _frame_parts(frame: Any) -> list[Any]:
    columns = [_column_parts(column.array) for _, column in frame.items()]
    return [columns, frame.index, frame.columns, frame.attrs]


def _build_frame(kind: Any, parts: Any) -> Any:
    frame = kind(dict(enumerate(map(_series, parts[0]))), index=range(len(parts[1])))
    frame.index, frame.columns, frame.attrs = parts[1:]
    return frame


FORMS = (
    StoredForm("numpy.generic", _scalar_parts, _build_scalar, "in the data"),
    # These two have Python's class before NumPy's among their bases.
    StoredForm("numpy.str_", _scalar_parts, _build_scalar),
    StoredForm("numpy.bytes_", _scalar_parts, _build_scalar),
    StoredForm("numpy.ndarray", _array_parts, _build_array),
    StoredForm("pandas.api.typing.NaTType", str, lambda *_: _pandas().NaT),
    StoredForm("pandas.api.typing.NAType", str, lambda *_: _pandas().NA),
    StoredForm("pandas.Timestamp", _timestamp_parts, _build_timestamp),
    StoredForm("pandas.Timedelta", lambda span: span.asm8),
    StoredForm(
        "pandas.Period",
        lambda period: [period.ordinal, period.freqstr],
        lambda kind, parts: kind(ordinal=parts[0], freq=parts[1]),
    ),
    StoredForm(
        "pandas.Interval",
        lambda span: [span.left, span.right, span.closed],
        lambda kind, parts: kind(*parts),
    ),
    StoredForm(
        "pandas.api.extensions.ExtensionArray",
        _column_parts,
        lambda _, parts: _series(parts).array,
        "in the data",
    ),
    StoredForm("pandas.Index", _index_parts, _build_index, "in the data"),
    StoredForm("pandas.Series", _series_parts, _build_series, is_packed=True),
    StoredForm("pandas.DataFrame", _frame_parts, _build_frame, is_packed=True),
)
