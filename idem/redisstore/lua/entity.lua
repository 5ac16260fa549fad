-- What the scripts that write entities share.
--
-- The number of a compact record is in the table root..'N', through which tidy.lua finds the
-- record's tokens. That of any other is a string, which expires with it.

local EXPIRES, rootSize = 22, #KEYS[2]

-- numberAt returns where a record's number begins.
local function numberAt(record)
  local mark = byte(record)
  if mark < COMPACT then
    return 10
  end
  return 2 + ENTRY * (mark % SHARED) - (mark >= COMPACT + SHARED and 8 or 0)
end

local function numberOf(record)
  local at = numberAt(record)
  return sub(record, at, at + 7)
end

-- versionOf returns eight bytes, which are zeros for an absent record.
local function versionOf(record)
  if not record then
    return '\0\0\0\0\0\0\0\0'
  elseif not isCompact(record) then
    return sub(record, 2, 9)
  end
  local at = numberAt(record) + 8
  local short = byte(record, at)
  return short < 255 and string.char(0, 0, 0, 0, 0, 0, 0, short) or sub(record, at + 1, at + 8)
end

local function numberTable(name)
  return openTable(sub(name, 1, rootSize) .. 'N')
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
  local mark, at = COMPACT + #tokens / ENTRY, numberAt(record)
  if sub(tokens, -8) == sub(record, at, at + 7) then
    mark, at = mark + SHARED, at + 8
  end
  return string.char(mark) .. tokens .. sub(record, at)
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
  local compact, number = isCompact(entity), numberOf(entity)
  local listed = old and isCompact(old) == compact and numberOf(old) == number
  if old and not listed then
    if isCompact(old) then
      remove(numberTable(name), numberOf(old))
    else
      call('DEL', sub(name, 1, rootSize) .. 'n' .. numberOf(old))
    end
  end
  if compact then
    if not listed then
      put(numberTable(name), number, sub(name, rootSize + 2))
    end
    records[recordCount + 1], records[recordCount + 2] = name, withTokens(entity, tokens)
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

