#!/bin/sh
exec psql -X -c 'COPY (SUBSCRIBE revenue) TO STDOUT'
