"""Private: runs networks on a device."""
