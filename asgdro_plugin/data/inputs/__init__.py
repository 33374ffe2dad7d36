"""What an input is. Each kind reads, batches and preprocesses its own."""
