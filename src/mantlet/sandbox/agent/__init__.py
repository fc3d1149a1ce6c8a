"""The first program inside every Linux sandbox. It runs jobs, and reports on its stdout.

Its text is passed to whichever Python the operator has granted, so it imports only the standard
library, and its own parts by relative names. It is no security boundary: the host enforces time
and output again, and distrusts all that it says.

It is two processes. `kernel` runs the code, under the job's limits. `watch` stays outside those
limits, between the host and the kernel. `main` starts both.
"""
