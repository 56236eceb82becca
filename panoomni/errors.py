"""The error that the command line prints as one message, without a traceback."""


class PanoOmniError(Exception):
    """Something that the user can put right. The message names the file and the remedy."""
