"""Finds a table's columns, reads their cells, and says where one is wrong."""

import re
import unicodedata
from typing import Any, NamedTuple

import numpy as np

from sb3_extras._checks import LIMITS

ADVICE = (
    "A CSV file must be UTF-8, with commas between its cells, decimal points, and its header on "
    "the first line. For any other (semicolons or tabs, decimal commas, a title above the header), "
    'pass a data frame, such as pandas.read_csv(path, sep=";", decimal=",", skiprows=2).'
)
# In any country's spelling, and also a date, or an amount with its unit. "2nd" is a label.
_LIKE_A_NUMBER = re.compile(
    r"[\s(+\-\u2212\u2013$€£<>~'=]*(nan|inf|infinity|[.,]?\d[\d\s.,'\u2019:/-]*(e[+-]?\d+)?\)?"
    r"|\d+[.,]\d+\D*|\d[\d.,]*[\s%°$€£]\D{0,5})",
    re.IGNORECASE,
)
_FLAGS = {"true": 1, "yes": 1, "1": 1, "1.0": 1, "false": 0, "no": 0, "0": 0, "0.0": 0}


class Column(NamedTuple):
    values: np.ndarray
    labels: list[str] | None = None  # If it has any, the values are their numbers.


def _text(cell: object) -> str:
    return unicodedata.normalize("NFC", str(cell)).replace("\0", "").strip()


def _folded(text: object) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(text)).lstrip("\ufeff").casefold().split())


class Table:
    """:param is_csv: then the frame's index holds the numbers of the file's lines."""

    def __init__(self, frame: Any, is_csv: bool = False) -> None:
        is_filled = frame.notna().any(axis=1)
        self.frame, self.is_csv = frame if is_filled.all() else frame[is_filled.to_numpy()], is_csv

    def place(self, row: int) -> str:
        return f"{'line' if self.is_csv else 'row'} {self.frame.index[row]}"

    def error(self, name: object, row: int, complaint: str) -> ValueError:
        return ValueError(f"Column {name!r}, {self.place(row)}: {complaint}")

    def lacks(self, name: object) -> ValueError:
        names = [*self.frame.columns]
        return ValueError(
            f"The table has no column {name!r}. It has {names!r:.2000}."
            + (f" {ADVICE}" if self.is_csv else "")
        )

    def cells(self, name: Any) -> Any:
        """Letter case and spaces do not count, unless they tell two columns apart."""
        names = [*self.frame.columns]
        found = [x for x in names if x == name] or [x for x in names if _folded(x) == _folded(name)]
        if not found:
            raise self.lacks(name)
        # That is what pandas calls the second column of one name in a file.
        if len(found) > 1 or (self.is_csv and f"{found[0]}.1" in names):
            raise ValueError(f"The table has more than one column {name!r}: {names!r:.2000}")
        return self.frame[found[0]]

    def texts(self, name: Any, cells: Any = None) -> tuple[np.ndarray, list[str]]:
        """The different texts in a column, and which of them each row has."""
        cells = self.cells(name) if cells is None else cells
        try:
            codes, uniques = cells.factorize()
        except TypeError:
            raise ValueError(f"Each cell of column {name!r} must be one number or text") from None
        numbers: dict[str, int] = {"": 0}
        own = [numbers.setdefault(_text(each), len(numbers)) for each in uniques]
        codes = np.array([*own, 0])[codes] - 1  # Pandas gives an empty cell -1.
        if (codes < 0).any():
            raise self.error(name, codes.argmin(), "the cell is empty")
        return codes, [*numbers][1:]

    def numbers(self, name: Any, cells: Any = None) -> np.ndarray:
        import pandas as pd

        cells = self.cells(name) if cells is None else cells
        if cells.dtype.kind in "mMc":
            raise ValueError(f"Column {name!r} holds {cells.dtype}, and not plain numbers")
        plain = cells if cells.dtype.kind in "biuf" else cells.astype(object)
        values = pd.to_numeric(plain, errors="coerce").to_numpy(float, na_value=np.nan)
        if not (fits := abs(values) <= np.finfo(np.float32).max).all():
            row = int(fits.argmin())
            cell = cells.iloc[row]
            if pd.isna(cell) is True or not _text(cell):
                raise self.error(name, row, "the cell is empty, or NaN")
            advice = " Write it like -1234.5: with a decimal point, and no unit or other mark."
            is_misspelt = np.isnan(values[row]) and re.search(r"\d", str(cell))
            complaint = f"{str(cell)!r:.80} is not a finite number.{advice if is_misspelt else ''}"
            raise self.error(name, row, complaint)
        return values

    def flags(self, name: Any) -> np.ndarray:
        codes, texts = self.texts(name)
        values = np.array([_FLAGS.get(text.lower(), -1) for text in texts], int)[codes]
        if (values < 0).any():
            row = int(values.argmin())
            raise self.error(name, row, f"{texts[codes[row]]!r:.80} is not true or false")
        return values == 1

    def column(self, name: Any) -> Column:
        """Amounts if any cell looks like a number, and otherwise labels."""
        cells = self.cells(name)
        if cells.dtype.kind in "iufmMc":
            return Column(self.numbers(name))
        codes, texts = self.texts(name)
        if any(_LIKE_A_NUMBER.fullmatch(_folded(text)[:100]) for text in texts):
            return Column(self.numbers(name))
        if len(texts) > (limit := LIMITS["The number of labels in a column"]):
            raise ValueError(
                f"Column {name!r} has {len(texts):,} labels, such as {texts[0]!r:.80}, and may "
                f"have at most {limit:,}"
            )
        spellings: dict[str, str] = {}
        for code, text in enumerate(texts):
            if (other := spellings.setdefault(_folded(text).rstrip("."), text)) != text:
                row = int((codes == code).argmax())
                raise self.error(name, row, f"{text!r} is like {other!r}. Spell a label one way")
        is_ordered = getattr(cells.dtype, "ordered", False)
        labels = [*map(_text, cells.dtype.categories)] if is_ordered else sorted(texts, key=_folded)
        return Column(np.array([*map(labels.index, texts)], int)[codes], labels)
