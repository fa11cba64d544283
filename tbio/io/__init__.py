"""File readers and writers. Unreadable input raises `InputError`."""
