"""Telling one entry to a loop from the next, where no trap has seen the first one end."""

import weakref

import numpy as np

from liftgpu.monitor.turns import _Visitor


def test_another_range_is_another_entry():
    visitor, first, second = _Visitor(call=None), iter(range(9)), iter(range(9))
    visitor.has_moved_on(first)
    next(first)
    assert not visitor.has_moved_on(first)
    assert visitor.has_moved_on(second)


def test_any_other_iterator_is_not_kept_and_so_may_be_of_the_same_entry():
    visitor, items = _Visitor(call=None), np.zeros(9)
    reference = weakref.ref(items)
    assert not visitor.has_moved_on(iter(items))
    del items
    assert reference() is None
