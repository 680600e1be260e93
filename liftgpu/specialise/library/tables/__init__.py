"""pandas in loops. These modules are loaded only once the program has imported pandas.

`storage.py` is the host's side, and all that knows of pandas' insides. The others lower the uses of
frames, series and rows to loads and stores in the arrays that it finds.
"""
