"""The terminal dashboard. Only `app` and `widgets` import Textual."""
