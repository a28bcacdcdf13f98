"""What the blocking and the asyncio public classes have in common."""
