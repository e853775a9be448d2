"""Lists of names and classes are UTF-8, with or without a BOM."""

from evenshard.errors import DataError


def as_text(data: bytes, where: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise DataError(f"{where} line {line}: this is not UTF-8 text: save it as UTF-8") from None
