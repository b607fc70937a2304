"""The report's charts. Only this package imports matplotlib."""
