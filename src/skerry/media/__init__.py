"""From a reference to bytes, and from bytes to pixels or samples.

Every failure is a RequestError whose message is a clause, for the caller to put after the name
of the image or clip that it is about.
"""
