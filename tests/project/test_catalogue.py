"""The generated list of supported functions, against the specialiser's rules."""

import pkgutil

from liftgpu.monitor.supported import SUPPORTED
from tests.support.harness import ROOT
from tools import catalogue

LISTED = {owner: text.split() for owner, text in SUPPORTED.items()}


def objects(names):
    """By object and not by name, since a new release of a library may have more aliases."""
    holders = {owner: pkgutil.resolve_name(owner) for owner in names}
    return {(x, getattr(holders[x], name, None)) for x in names for name in names[x]}


def test_the_list_is_up_to_date():
    assert objects(catalogue.merged()) == objects(LISTED), "Run `make supported`."


def test_the_manual_has_the_same_list():
    assert (ROOT / "docs/supported.md").read_text() == catalogue.as_page(LISTED)
