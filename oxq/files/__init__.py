"""Write files and folders whole or not at all, and never over what is the user's."""

from oxq.files.silence import silenced
from oxq.files.writing import check_destination, write_atomically, write_together

__all__ = ["check_destination", "silenced", "write_atomically", "write_together"]
