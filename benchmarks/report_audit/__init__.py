"""An audit of the template-written English reports, which shares no code with their writer.

It reads the raw catalogue and the records itself, and gets the reports from the HTTP service. Each
sentence must match a pattern that the audit can verify, so an unknown sentence is a failure.
"""
