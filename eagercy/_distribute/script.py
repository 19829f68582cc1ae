"""The Lua script that holds a job's rules. The server runs each call atomically and on its own clock.

A job's name points at its latest *run*, and each run has its own keys, so a task that lingers disturbs no rerun:

    run       hash    size, ttl, the count of closed tasks, the first failure, the latest outage, and `<field>:<task>`
    beats     zset    running tasks, scored by the time at which half of their heartbeat timeout has passed in silence
    values    hash    the users' keys
    names     zset    the same keys in order, to find a directory
    barriers  hash    `round` and `waiting` by task and name; `in`, `out` and `failed` by round and name
    events    stream  one entry, replaced on each change that can end a wait

A reply is a list that starts with a status. With `wait` comes the stream's position, to block from.
"""

RUN_KEYS = (b"run", b"beats", b"values", b"names", b"barriers", b"events")

SOURCE = r"""
local latest, run, beats, values, names, barriers, events = unpack(KEYS)
local op, run_id, me, token = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local call = redis.call
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local ABORTED, UNAVAILABLE = '10', '14'

local function field(name) return call('HGET', run, name) end
local function number(name) return tonumber(field(name)) or 0 end

local function renew_ttl(key) call('PEXPIRE', key, field('ttl')) end

local function renew_all_ttls()
  for i = 2, #KEYS do renew_ttl(KEYS[i]) end
  if call('GET', latest) == run_id then renew_ttl(latest) end
end

local function notify()
  call('HSET', run, 'cursor', call('XADD', events, 'MAXLEN', 1, '*', 'by', me))
  renew_ttl(events)
end

local function wait() return {'wait', field('cursor') or '0'} end

-- The kernel closes a killed task's sockets at once, long before its heartbeat is missed.
local function connected(task)
  return call('PUBSUB', 'NUMSUB', latest .. ':' .. field('token:' .. task))[2] > 0
end

local function fail(task, code, message)
  if field('code:' .. task) then return end
  local first = field('failure')
  local source = (code == ABORTED and first) or task
  call('HSET', run, 'code:' .. task, code, 'message:' .. task, message, 'source:' .. task, source)
  if not first then call('HSET', run, 'failure', task, 'failed_at', now) end
  call('ZREM', beats, task)
  notify()
end

local function failure()
  local task = field('failure')
  return task and {'failed', task, field('code:' .. task), field('message:' .. task)}
end

-- Fail each task that has been silent for its whole timeout, or for half of it with its connection gone.
local function fail_silent_tasks()
  local late = call('ZRANGEBYSCORE', beats, '-inf', now, 'WITHSCORES')
  for i = 1, #late, 2 do
    local task = late[i]
    local half = number('half:' .. task)
    local silence = now - math.max(late[i + 1] - half, number('resumed'))
    if silence >= 2 * half or (silence >= half and not connected(task)) then
      local text = 'No heartbeat for %.1f s: the task was killed, is stuck, or ended without close()'
      call('HSET', run, 'lost', 1)
      fail(task, UNAVAILABLE, string.format(text, silence / 1000))
    end
  end
end

-- A task that calls without its connection shows that the server was restarted or cut off. The others could not be
-- heard either, so their silence counts from now.
local function note_outage()
  if connected(me) then
    call('HDEL', run, 'cut_off:' .. me)
  elseif call('HSETNX', run, 'cut_off:' .. me, 1) == 1 then
    call('HSET', run, 'resumed', now)
  end
end

local function beat()
  if not field('code:' .. me) then call('ZADD', beats, now + number('half:' .. me), me) end
end

local ops = {}

-- Joining --------------------------------------------------------------------------------------------------------

local function enter(half, ttl)
  call('HSET', run, 'token:' .. me, token, 'half:' .. me, half, 'ttl', math.max(ttl, number('ttl')))
  beat()
  renew_all_ttls()
  return {'joined', number('doubtful')}
end

-- Begin a run, unless another task has begun one since the caller saw `previous`.
function ops.start(size, half, ttl, previous)
  if (call('GET', latest) or '') ~= previous then return {'retry'} end
  call('SET', latest, run_id)
  call('HSET', run, 'size', size)
  return enter(half, ttl)
end

-- Join the latest run, or answer `over` if the caller must belong to the next.
function ops.join(size, half, ttl)
  if call('GET', latest) ~= run_id then return {'retry'} end
  if not field('size') then return {'over'} end
  fail_silent_tasks()
  local alive, killed = 0, 0
  for _, task in ipairs(call('ZRANGE', beats, 0, -1)) do
    if connected(task) then alive = alive + 1 else killed = killed + 1 end
  end
  local failed = field('failure')
  local healthy = not failed and killed == 0

  if field('token:' .. me) then
    local last_beat = call('ZSCORE', beats, me)
    return (healthy and last_beat) and {'taken', last_beat} or {'over'}
  end
  if field('size') ~= size then
    return (healthy and number('closed') == 0) and {'mismatch', field('size')} or {'over'}
  end
  if alive == 0 then
    -- Nobody is left. Still, the others may just have been quick to finish, or to report an error.
    local just_reported = failed and now - number('failed_at') < 2 * half
    if killed > 0 or field('lost') or field('gave_up') or (failed and not just_reported) then return {'over'} end
  end
  -- In a doubtful run, a task's membership is provisional: the task may belong to the next run.
  if alive == 0 or not healthy then call('HSET', run, 'doubtful', 1) end
  return enter(half, ttl)
end

-- Keys -----------------------------------------------------------------------------------------------------------

function ops.insert(key, value)
  if call('HSETNX', values, key, value) == 0 then return {'exists'} end
  call('ZADD', names, 0, key)
  renew_ttl(values)
  renew_ttl(names)
  notify()
  return {'ok'}
end

-- `wait_mode` is 'poll' to return at once, 'expired' once the timeout has passed, 'timed' or 'forever'.
function ops.get(key, wait_mode)
  local value = call('HGET', values, key)
  if value then return {'ok', value} end
  local failed = failure()
  if failed then return failed end
  if wait_mode == 'expired' then call('HSET', run, 'gave_up', 1) end
  if wait_mode == 'expired' or wait_mode == 'poll' then return {'timeout'} end
  local others = number('size') - 1
  if wait_mode == 'forever' and others > 0 and number('closed') == others then return {'others_closed'} end
  return wait()
end

function ops.delete(key, directory)
  -- UTF-8 never has the byte 255.
  local matching = call('ZRANGEBYLEX', names, '[' .. directory, '(' .. directory .. '\255')
  matching[#matching + 1] = key
  for _, name in ipairs(matching) do
    call('HDEL', values, name)
    call('ZREM', names, name)
  end
  return {'ok'}
end

-- Barriers -------------------------------------------------------------------------------------------------------

-- A task's n-th use of a name meets the n-th use by the others. Calling again while waiting does not arrive again.
function ops.barrier(name, wait_mode)
  local function slot(kind, index) return kind .. ':' .. index .. ':' .. name end
  local function read(kind, index) return call('HGET', barriers, slot(kind, index)) end
  local size = number('size')
  local failed = failure()

  if not read('waiting', me) then
    if failed then return failed end
    call('HSET', barriers, slot('waiting', me), 1)
    renew_ttl(barriers)
    local entered = call('HINCRBY', barriers, slot('round', me), 1)
    if call('HINCRBY', barriers, slot('in', entered), 1) == size then notify() end
  end
  local round = tonumber(read('round', me))

  local missing = read('failed', round)
  if not missing and tonumber(read('in', round)) < size then
    if failed then return failed end
    if wait_mode == 'timed' or (wait_mode == 'forever' and number('closed') == 0) then return wait() end
    local absent, any_closed = {}, false
    for task = 0, size - 1 do
      if (tonumber(read('round', task)) or 0) < round then
        local closed = field('closed:' .. task)
        any_closed = any_closed or closed
        absent[#absent + 1] = task .. (closed and ' (closed)' or field('token:' .. task) and '' or ' (not started)')
      end
    end
    if wait_mode == 'forever' and not any_closed then return wait() end
    missing = table.concat(absent, ', ')
    call('HSET', barriers, slot('failed', round), missing)
    call('HSET', run, 'gave_up', 1)
    notify()
  end

  -- The last task to learn the outcome clears it away, and the name too unless its next round has begun.
  call('HDEL', barriers, slot('waiting', me))
  if call('HINCRBY', barriers, slot('out', round), 1) == size then
    call('HDEL', barriers, slot('in', round), slot('out', round), slot('failed', round))
    if not read('in', round + 1) then
      for task = 0, size - 1 do call('HDEL', barriers, slot('round', task)) end
    end
  end
  return missing and {'missing', missing} or {'ok'}
end

-- Tasks ----------------------------------------------------------------------------------------------------------

function ops.heartbeat()
  renew_all_ttls()
  return {'ok'}
end

function ops.report(code, message)
  fail(me, code, message)
  return {'ok'}
end

function ops.states()
  local reply = {'states'}
  for task = 0, number('size') - 1 do
    local code = field('code:' .. task)
    if code then
      reply[task + 2] = {'failed', code, field('message:' .. task), field('source:' .. task)}
    else
      local started = field('token:' .. task)
      reply[task + 2] = {field('closed:' .. task) and 'closed' or started and 'running' or 'not_started'}
    end
  end
  return reply
end

function ops.close()
  call('HSET', run, 'closed:' .. me, 1)
  call('ZREM', beats, me)
  notify()
  renew_all_ttls()
  if call('HINCRBY', run, 'closed', 1) == number('size') then
    call('DEL', unpack(KEYS, 2))
    if call('GET', latest) == run_id then call('DEL', latest) end
  end
  return {'ok'}
end

if op ~= 'start' and op ~= 'join' then
  if field('token:' .. me) ~= token or field('closed:' .. me) then return {'gone'} end
  beat() -- First: a full server refuses a script only at its first write, and HDEL never.
  note_outage()
  fail_silent_tasks()
end
return ops[op](unpack(ARGV, 5))
"""
