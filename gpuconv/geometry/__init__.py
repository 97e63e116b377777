"""What a call computes, as plain frozen data. Both backends start from here."""
