"""The public functions. They mirror the commands, and only wire the other layers together."""
