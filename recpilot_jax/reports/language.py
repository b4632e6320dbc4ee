"""A report's language: its message catalogue, and its way of writing numbers, money and lists."""

import datetime
import functools
import operator
import tomllib
from collections.abc import Sequence
from importlib import resources
from typing import Any

import babel
import babel.dates
import babel.lists
import babel.numbers

from recpilot_jax.catalogue.attributes import CURRENCIES, Attribute, Value
from recpilot_jax.catalogue.plain_text import isolated
from recpilot_jax.errors import RecPilotError, require

LARGEST = 1e15
_MESSAGES = resources.files(__package__) / "messages"
_is_currency = functools.cache(babel.numbers.is_currency)


class Language:
    """Formats a report's text for one locale. `currency` is for prices that do not state one."""

    def __init__(self, code: str | None = None, currency: str | None = None) -> None:
        known = sorted(file.name.removesuffix(".toml") for file in _MESSAGES.iterdir())
        usage = f"--language must be {' or '.join(known)}, with any region, as in es-MX"
        try:
            self._locale = babel.Locale.parse((code or "en").replace("-", "_"))
        except (ValueError, babel.UnknownLocaleError):
            raise RecPilotError(f"{usage}, and not {code!r:.20}.") from None
        self.base, self.code = self._locale.language, str(self._locale).replace("_", "-")
        require(self.base in known, f"{usage}, and not {code!r:.20}.")
        self.messages, self.currency = _messages(self.base), currency and currency.upper()
        is_known = currency is None or _is_currency(currency.upper())
        require(is_known, f"--currency is a code such as EUR, and not {currency!r:.20}.")

    def say(self, key: str, /, **names: Any) -> str:
        """Formats the translation with a key like `why.cart`. `count` selects the plural form."""
        message: Any = functools.reduce(operator.getitem, key.split("."), self.messages)
        if "count" in names:
            if isinstance(message, dict):
                forms = str(names["count"]), self._locale.plural_form(names["count"]), "other"
                message = next(message[form] for form in forms if form in message)
            names["count"] = self.number(names["count"])
        return str(message).format(**{name: isolated(str(x)) for name, x in names.items()})

    def listed(self, parts: Sequence[str]) -> str:
        return babel.lists.format_list(list(parts), locale=self._locale)

    def date(self, day: datetime.date) -> str:
        return babel.dates.format_date(day, "long", self._locale)

    def number(self, number: float, grouped: bool = True) -> str:
        if not abs(number) < LARGEST:
            return f"{number:.3g}"
        return babel.numbers.format_decimal(
            rounded(number), None, self._locale, decimal_quantization=False, group_separator=grouped
        )

    def label(self, attribute: Attribute) -> str:
        return str(self.messages["labels"].get(attribute.label.replace(" ", "_"), attribute.label))

    def value(self, attribute: Attribute, value: Value) -> str:
        """Formats an item's attribute value for the locale. An unparsed one stays as written."""
        if attribute.scale == "choice":
            return ", ".join(value.choices)
        if value.number is None or attribute.scale == "grade":
            return value.text
        if attribute.scale == "yes_no":
            return self.say("yes" if value.number else "no")
        unit = value.written_unit
        is_plain = self.currency_of(attribute, unit) if attribute.is_price else " " in value.text
        # A value such as "$25 each" or "1080p" is not a plain number with a unit.
        return self.amount(attribute, value.number, unit) if is_plain or not unit else value.text

    def amount(self, attribute: Attribute, number: float, unit: str = "") -> str:
        """Formats a number as a value of an attribute, in the given unit or else the column's."""
        if not abs(number) < LARGEST:
            return self.number(number)
        if not attribute.is_price or not (money := self.currency_of(attribute, unit)):
            figure = self.number(number, grouped="year" not in attribute.words)
            if attribute.is_price and number % 1:
                figure = babel.numbers.format_decimal(number, "#,##0.00", self._locale)
            return f"{figure}\u00a0{unit or attribute.unit}".strip("\u00a0")
        if _is_currency(money):
            return babel.numbers.format_currency(number, money, locale=self._locale)
        pattern = self._locale.currency_formats["standard"].pattern.replace("¤", money)
        return babel.numbers.format_decimal(number, pattern, self._locale)

    def currency_of(self, attribute: Attribute, unit: str) -> str | None:
        """Returns a price's currency, as a code or else a symbol. Nothing is ever converted."""
        unit = unit or attribute.unit
        symbol = babel.numbers.get_currency_symbol(self.currency or "", "en")
        # Many currencies are written $ at home, and by their code in English.
        if not unit or symbol.endswith(unit) or (unit == "$" and symbol == self.currency):
            return self.currency
        return unit.upper() if unit in [*CURRENCIES] or _is_currency(unit.upper()) else None


def rounded(number: float) -> float:
    """Rounds a number that has over three decimals to two (two significant digits if under 1)."""
    if not abs(round(number, 3) - number) > 1e-9:
        return number
    return round(number, 2) if abs(number) >= 1 else float(f"{number:.2g}")


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


@functools.cache
def _messages(language: str) -> dict[str, Any]:
    return tomllib.loads((_MESSAGES / f"{language}.toml").read_text("utf-8"))
