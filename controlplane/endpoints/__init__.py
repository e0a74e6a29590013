"""From a record to one proven pane: validate, prove, bind, observe."""
