"""One job on several devices of this machine."""
