"""Facts about a code model. Nothing here changes one."""
