"""Records what a Python function does to its tensors, as a procedure that the engine can run over lists.

The function runs on stand-ins (`stand_in`, `trace`), in every call, so numbers, globals and closures are always
current. What the record computes is the business of the table of operations in src/graph.
"""
