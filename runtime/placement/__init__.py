"""The choice of a device, from predictions and from what earlier calls measured."""
