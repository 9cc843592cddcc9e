"""The IR as source in a language of the C family, whose particulars a `Dialect` holds."""
