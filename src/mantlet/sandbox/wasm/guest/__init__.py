"""What runs inside WebAssembly. None of it is a security boundary: the job's code can undo it all.

`snapshot` is built into the component. The other modules are sent as text to each new instance,
where they stand under the names that they have here.
"""
