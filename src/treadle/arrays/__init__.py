"""`Array` and its functions. Each module loads when `treadle` is first asked for one of them."""
