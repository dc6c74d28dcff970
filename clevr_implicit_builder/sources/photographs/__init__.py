"""The steps from labelled photographs, as `vl_common.labels` reads them, to rows."""
