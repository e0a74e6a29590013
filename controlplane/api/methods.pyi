# Made by `bin/fm-lab reference`. Change the table of verbs, and run that again.

import controlplane.api.events
import controlplane.api.next
import controlplane.api.recover
import controlplane.api.runner
import controlplane.verbs.accept
import controlplane.verbs.answer
import controlplane.verbs.attach
import controlplane.verbs.check
import controlplane.verbs.conflicts
import controlplane.verbs.diff
import controlplane.verbs.doctor
import controlplane.verbs.exit
import controlplane.verbs.init
import controlplane.verbs.interrupt
import controlplane.verbs.land
import controlplane.verbs.log
import controlplane.verbs.path
import controlplane.verbs.peek
import controlplane.verbs.plugins
import controlplane.verbs.queue
import controlplane.verbs.rebind
import controlplane.verbs.relaunch
import controlplane.verbs.reply
import controlplane.verbs.report
import controlplane.verbs.rescues
import controlplane.verbs.send
import controlplane.verbs.sleep
import controlplane.verbs.spawn
import controlplane.verbs.status
import controlplane.verbs.teardown
import controlplane.verbs.update
import controlplane.verbs.wait
from controlplane.api.binding import on_each, on_home, on_task

class FleetMethods:
    spawn = on_task("spawn", controlplane.verbs.spawn.Spawn)
    send = on_task("send", controlplane.verbs.send.Send)
    answer = on_task("answer", controlplane.verbs.answer.Answer)
    wait = on_task("wait", controlplane.verbs.wait.Wait)
    peek = on_task("peek", controlplane.verbs.peek.Peek)
    reply = on_task("reply", controlplane.verbs.reply.Reply)
    attach = on_task("attach", controlplane.verbs.attach.Attach)
    diff = on_task("diff", controlplane.verbs.diff.Diff)
    check = on_task("check", controlplane.verbs.check.Check)
    update = on_task("update", controlplane.verbs.update.Update)
    land = on_task("land", controlplane.verbs.land.Land)
    interrupt = on_task("interrupt", controlplane.verbs.interrupt.Interrupt)
    sleep = on_task("sleep", controlplane.verbs.sleep.Sleep)
    exit = on_task("exit", controlplane.verbs.exit.Exit)
    relaunch = on_task("relaunch", controlplane.verbs.relaunch.Relaunch)
    teardown = on_task("teardown", controlplane.verbs.teardown.Teardown)
    rebind = on_task("rebind", controlplane.verbs.rebind.Rebind)
    path = on_task("path", controlplane.verbs.path.Path)
    log = on_task("log", controlplane.verbs.log.Log)
    init = on_home("init", controlplane.verbs.init.Init)
    accept = on_home("accept", controlplane.verbs.accept.Accept)
    queue = on_home("queue", controlplane.verbs.queue.Queue)
    run = on_home("run", controlplane.api.runner.Run)
    report = on_home("report", controlplane.verbs.report.MorningReport)
    conflicts = on_home("conflicts", controlplane.verbs.conflicts.Conflicts)
    next = on_home("next", controlplane.api.next.Next)
    events = on_home("events", controlplane.api.events.Events)
    doctor = on_home("doctor", controlplane.verbs.doctor.Doctor)
    recover = on_home("recover", controlplane.api.recover.Recover)
    rescued = on_home("rescued", controlplane.verbs.rescues.Rescued)
    restore = on_home("restore", controlplane.verbs.rescues.Restore)
    plugins = on_home("plugins", controlplane.verbs.plugins.Plugins)

class TasksMethods:
    spawn = on_each("spawn", controlplane.verbs.spawn.Spawn)
    send = on_each("send", controlplane.verbs.send.Send)
    answer = on_each("answer", controlplane.verbs.answer.Answer)
    peek = on_each("peek", controlplane.verbs.peek.Peek)
    reply = on_each("reply", controlplane.verbs.reply.Reply)
    attach = on_each("attach", controlplane.verbs.attach.Attach)
    diff = on_each("diff", controlplane.verbs.diff.Diff)
    check = on_each("check", controlplane.verbs.check.Check)
    update = on_each("update", controlplane.verbs.update.Update)
    interrupt = on_each("interrupt", controlplane.verbs.interrupt.Interrupt)
    sleep = on_each("sleep", controlplane.verbs.sleep.Sleep)
    exit = on_each("exit", controlplane.verbs.exit.Exit)
    relaunch = on_each("relaunch", controlplane.verbs.relaunch.Relaunch)
    teardown = on_each("teardown", controlplane.verbs.teardown.Teardown)
    rebind = on_each("rebind", controlplane.verbs.rebind.Rebind)
    path = on_each("path", controlplane.verbs.path.Path)
    log = on_each("log", controlplane.verbs.log.Log)
