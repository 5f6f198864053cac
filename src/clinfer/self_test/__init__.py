"""What `clinfer devices --test` runs, so that users can check and time a device that we have never seen."""
