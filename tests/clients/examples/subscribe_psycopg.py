import psycopg

with psycopg.connect(autocommit=True) as db:
    for _epoch, diff, region, total in db.cursor().stream("SUBSCRIBE revenue"):
        print(diff, region, total)
