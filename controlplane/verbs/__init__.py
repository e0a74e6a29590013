"""One module for each verb. A verb is a `Request`, and has a row in `api/table.py`."""
