"""Random kernels, compared bit for bit with a slow and obvious interpreter.

A program is the text of a script that makes arrays, defines a kernel and launches it.

- What a program means: arithmetic, memory, collectives, reference.
- Writing one from a seed: inputs, terms, draft, expressions, effects, cooperation, control,
  generator.
- Running it, and explaining a failure: outcome, worker, shrinker.

Apart from these, `mutations` spoils valid kernels with `mutators`, to test the compiler's refusals.

`python -m tests.fuzz --start 0 --count 1000` does a long run on the device that TREADLE_DEVICE
names. The interpreter and the generator do not import treadle.
"""
