"""Serves the appliance as EPICS process variables, and logs those of the hall into its runs."""
