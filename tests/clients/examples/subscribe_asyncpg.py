import asyncio

import asyncpg


async def main() -> None:
    db = await asyncpg.connect()
    async with db.transaction():
        await db.execute("DECLARE changes CURSOR FOR SUBSCRIBE revenue")
        while True:
            for change in await db.fetch("FETCH 1000 changes"):
                print(change["weir_diff"], change["region"], change["total"])


asyncio.run(main())
