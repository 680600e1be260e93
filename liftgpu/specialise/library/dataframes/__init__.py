"""pandas in loops. These modules are loaded only once the program has imported pandas.

`storage.py` is the host's side, which finds pandas' arrays. The others lower the uses of frames,
series and rows to loads and stores in those.
"""
