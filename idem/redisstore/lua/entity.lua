-- What the scripts that write entities share.
--
-- The number of a compact record is in the table root..'N', through which tidy.lua finds the
-- record's tokens. That of any other is a string, which expires with it.

local NUMBER, EXPIRES, rootSize = 10, 22, #KEYS[2]

local function numberTable(name)
  return openTable(sub(name, 1, rootSize) .. 'N')
end

-- tokensOf returns a record's tokens end to end.
local function tokensOf(record)
  return record and byte(record) == COMPACT and sub(record, -1 - ENTRY * byte(record, -1), -2) or ''
end

-- unexpired also returns the earliest expiry.
local function unexpired(tokens)
  local kept, earliest = '', NEVER
  for at = 1, #tokens, ENTRY do
    local expires = expiryAt(tokens, at + 16)
    if expires >= now then
      kept, earliest = kept .. sub(tokens, at, at + ENTRY - 1), math.min(earliest, expires)
    end
  end
  return kept, earliest
end

local function withTokens(record, tokens)
  return sub(record, 1, -2 - ENTRY * byte(record, -1)) .. tokens .. string.char(#tokens / ENTRY)
end

-- spill puts the tokens of the named record into the table.
local function spill(name, record)
  local tokens, earliest = unexpired(tokensOf(record))
  if tokens ~= '' then
    local t = openTable(string.match(name, '^.-}') .. 't')
    for at = 1, #tokens, ENTRY do
      put(t, sub(tokens, at, at + 15), sub(tokens, at + 16, at + ENTRY - 1))
    end
    expect(t, earliest)
  end
end

local records, recordCount = {}, 0

-- putEntity replaces the record old, which may be false. Only a compact entity takes tokens.
local function putEntity(name, entity, old, tokens)
  local compact, number = byte(entity) == COMPACT, sub(entity, NUMBER, NUMBER + 7)
  local listed = old and byte(old) == byte(entity) and sub(old, NUMBER, NUMBER + 7) == number
  if old and not listed then
    if byte(old) == COMPACT then
      remove(numberTable(name), sub(old, NUMBER, NUMBER + 7))
    else
      call('DEL', sub(name, 1, rootSize) .. 'n' .. sub(old, NUMBER, NUMBER + 7))
    end
  end
  if compact then
    if not listed then
      put(numberTable(name), number, sub(name, rootSize + 2))
    end
    records[recordCount + 1], records[recordCount + 2] = name, entity .. tokens .. string.char(#tokens / ENTRY)
    recordCount = recordCount + 2
    return
  end
  local numberName, key = sub(name, 1, rootSize) .. 'n' .. number, sub(name, rootSize + 2)
  local expires = struct.unpack('>d', entity, EXPIRES)
  if expires == 0 then
    call('MSET', name, entity, numberName, key)
  elseif expires > now then
    call('SET', name, entity, 'PXAT', digits(expires))
    call('SET', numberName, key, 'PXAT', digits(expires))
  else
    call('DEL', name, numberName)
  end
end

-- saveEntities ends what putEntity has begun.
local function saveEntities()
  if recordCount > 0 then
    call('MSET', unpack(records))
  end
end

