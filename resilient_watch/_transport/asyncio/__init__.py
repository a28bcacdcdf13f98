"""The asyncio driver: aiohttp and tasks."""
