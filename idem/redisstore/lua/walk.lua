-- Walk: read some buckets of a table.
--
-- ARGV[3]  its name,  ARGV[4] the cursor, which is 0 at first
--
-- Answers {the next cursor or 0, for each bucket {field, value, ...}}.

local t, cursor, page = openTable(ARGV[3]), tonumber(ARGV[4]), {0}
repeat
  local bucket
  bucket, cursor = step(t, cursor)
  page[#page + 1] = call('HGETALL', bucket)
until cursor == 0 or #page > 16
page[1] = cursor
return page
