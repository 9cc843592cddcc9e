"""The sorts. `radix`, `segmented`, `merge` and `top` take the arguments; the rest are schedules."""
