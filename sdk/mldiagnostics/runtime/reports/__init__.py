"""What the sidecar is told besides points. These modules read the other rooms and write to the spool."""
