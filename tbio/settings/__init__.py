"""The one declaration of each study setting: its type, range, default and description.

Python keywords, docstrings, Hydra schemas and ``--help`` all derive from these classes. The package
imports no numerical library, so that the command line rejects an invalid value immediately.
"""
