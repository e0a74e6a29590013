"""From a record to one proven pane and its processes: validate, prove, bind, observe."""
